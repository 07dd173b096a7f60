"""What every runner needs from this computer: threads, and taking and writing arrays."""
