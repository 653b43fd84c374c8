"""Run Alteryx workflows on Polars and DuckDB, or convert them to standalone Python.

document ─► interface ─► graph ─► tools ─► flow ─► runner   (executes the steps)
(XML)       (actions)    (order)    │      (steps) └► script (prints them)
                                    ├► batch      (a macro over its control rows)
                                    └► downloads  (requests, as jobs of the engine)
"""
