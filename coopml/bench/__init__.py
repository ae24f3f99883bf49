"""The machinery of `coopml bench`. The command is its interface.

A case is a row of `_cases.py`, and names a kind of work from `_work.py` or `_matmul.py`; or it
is a formula in `_array_cases.py`. A peer is a `Contender` in a file of its own, listed in
`_peers.py`.
"""
