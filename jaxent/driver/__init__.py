"""The solver loop, the interior test and the implicit derivative."""
