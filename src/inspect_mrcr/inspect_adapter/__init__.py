"""All that this package assumes of Inspect beyond its documented interface.

Each assumption has a test in tests/inspect_adapter/test_contract.py, so that an upgrade fails there.
"""
