"""What can be learnt: a folder for each task, and the one table that names them."""
