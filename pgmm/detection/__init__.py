"""What detection gives: its records, their COCO form and drawings, and their evaluation."""
