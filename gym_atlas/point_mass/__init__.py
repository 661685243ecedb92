"""The PointMass domain, whose problems are contexts."""
