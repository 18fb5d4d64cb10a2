"""What the layers above ask of the host: its chip, its kinds of array and torch's private names."""
