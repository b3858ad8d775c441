"""The files of a continuous backup: its segments, its packs and the records of its bases."""
