"""The compute fleet's status resource, data source and actions."""
