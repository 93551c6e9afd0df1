"""Remote management of devices through the broker: the library behind `edge fleet`."""
