"""What commands share: the checked request, and running its steps on the engine."""
