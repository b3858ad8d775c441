"""What a source holds: counting its items in bounded memory, and finding traps."""
