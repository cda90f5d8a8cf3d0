"""The rules for the kinds of op that formats share."""
