"""The Download tool's requests, made by the job engine. A converted script imports these modules.

step ─► turns ─► session ─► job ─► identity, sign_ins, repeats, macro ─► the driver
(rows)  (overlap) (one run)  (one tool)
"""
