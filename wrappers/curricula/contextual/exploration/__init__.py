"""Components of the exploration curricula: ALP-GMM, GoalGAN and VDS."""
