"""A strategy for `lerobot-rollout` that records a policy's attempts, with their outcomes and their takeovers.

lerobot finds it with ``--strategy.discover_packages_path=flowrl.attempts --strategy.type=attempts``.
"""
