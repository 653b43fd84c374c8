"""Macros: each turns keys into replies, behind the contract in `model/contract.py`."""
