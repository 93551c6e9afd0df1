"""The server side: the event history, the web dashboard, notifications and fleet management."""
