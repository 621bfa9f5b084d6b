class Shade:
    def score(self, frames, instruction):
        return frames["top"].mean((1, 2, 3)) / 255
