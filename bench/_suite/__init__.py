"""Scenarios times contenders: what `inferpool bench` and `inferpool compare` run and show."""
