"""The code that runs on the board next to the cameras."""
