"""All that this package assumes of Inspect beyond its documented interface.

Each assumption has a test of its name in tests/test_inspect_contract.py, so that an upgrade fails there.
"""
