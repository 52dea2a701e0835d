"""Okabe and Ito's colours, which readers with any common colour blindness tell apart."""

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
VERMILION = "#D55E00"
YELLOW = "#F0E442"
BLACK = "#000000"
GREY = "#6b7480"  # not theirs: for a baseline or a guide
