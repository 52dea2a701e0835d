"""What the results of both simulators share."""
