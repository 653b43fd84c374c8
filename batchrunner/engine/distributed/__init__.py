"""Calls made in other processes: local ones, or those of a Dask cluster.

The pool, the gate and the log stay in the driver, and every request needs a permit from the gate. Only the
request itself is made elsewhere. Permits go out and reports come back in small chunks, through an executor.
"""
