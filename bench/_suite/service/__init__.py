"""The `service` scenario: several workers under one limit, with more requests than fit."""
