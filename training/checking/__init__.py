"""`dalsegno check`: whether a method keeps the guarantees, and the likely cause where it does not."""
