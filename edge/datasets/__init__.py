"""Reading, splitting and writing image datasets. Needs neither PyTorch nor any optional dependency to import."""
