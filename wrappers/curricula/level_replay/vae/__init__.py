"""DRED's level generators and its variational autoencoder."""
