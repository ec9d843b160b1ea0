"""The experiments of the two papers. Nothing that trains or serves a bundle imports them."""
