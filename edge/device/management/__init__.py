"""Remote management: commands, config overrides and model updates, with rollback."""
