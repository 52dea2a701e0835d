"""The smallest value of one parameter that meets a target."""
