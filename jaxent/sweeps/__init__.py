"""Runs a function over a parameter grid, on several devices and processes.

A *setting* is an argument of the swept function, and a *grid point* is one value of each setting.
A *group* is the grid points that share one compiled program. A *chunk* is the grid points of a
group that are computed in one call.
"""
