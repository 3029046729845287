"""The faults that logwatch can name, and the simulations that tell them apart.

``registry`` lists the faults, and says how to add one. It is the only module here that loads
without NumPy.
"""
