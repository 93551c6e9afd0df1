import cv2

from edge.cameras import rtsp


class FakeHevcCapture:
    """Cannot decode its first 20 packets, and has its first keyframe at 200."""

    grab_count = 0

    def grab(self):
        self.grab_count += 1
        return self.grab_count > 20

    def get(self, key):
        if key == cv2.CAP_PROP_FOURCC:
            return float(cv2.VideoWriter.fourcc(*"hevc"))
        return float(ord("I" if self.grab_count == 200 else "P"))


def test_wait_for_keyframe_skips_grey_frames_of_opencv_4_11():
    """That is the version on Raspberry Pi OS Bookworm. Later ones drop these frames themselves."""
    capture = FakeHevcCapture()
    rtsp._wait_for_keyframe(capture, "north")
    assert capture.grab_count == 200
