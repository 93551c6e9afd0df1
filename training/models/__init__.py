"""Model architectures. Module attribute names are checkpoint keys: never rename one."""
