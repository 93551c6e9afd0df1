"""The web page of `edge preview`, for aiming and focusing cameras and drawing their zones."""
