"""Alerts by e-mail, Slack, Teams, PagerDuty and the other services of Apprise."""
