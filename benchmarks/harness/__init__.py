"""What every benchmark is made of: the processes, the load, the rounds and the printing."""
