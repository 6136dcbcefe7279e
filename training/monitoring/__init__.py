"""What a run tells of itself: its journal, its speed, profiles and trackers."""
