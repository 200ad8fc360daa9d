"""The two OpenCV baselines for the speed benchmark: the loop from OpenCV's tutorials, and a tuned version of it."""

import time

import cv2
import numpy as np

TUNED_FRAME_HEIGHT = 240


def measure_frame_rate(clip, orl_directory, *, is_tuned):
    """Return the frames per second of Haar detection and eigenface recognition on `clip`, with ten people enrolled."""
    cascade_name = "alt2" if is_tuned else "default"
    cascade = cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_frontalface_{cascade_name}.xml")
    training_images = [
        cv2.imread(f"{orl_directory}/s{person_number}/{photo_number}.pgm", cv2.IMREAD_GRAYSCALE)
        for person_number in range(1, 11)
        for photo_number in range(1, 11)
    ]
    recogniser = cv2.face.EigenFaceRecognizer_create(80 if is_tuned else 0)
    recogniser.train([cv2.equalizeHist(image) for image in training_images], np.repeat(np.arange(10), 10))

    video_capture = cv2.VideoCapture(str(clip))
    frame_count = 0
    start_time = time.perf_counter()
    while True:
        has_frame, image = video_capture.read()
        if not has_frame:
            break
        grey_image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        if is_tuned:
            downscale_factor = TUNED_FRAME_HEIGHT / len(grey_image)
            downscaled_image = cv2.resize(grey_image, None, fx=downscale_factor, fy=downscale_factor)
            face_boxes = np.reshape(cascade.detectMultiScale(downscaled_image, 1.2, 3), (-1, 4)) / downscale_factor
        else:
            face_boxes = np.reshape(cascade.detectMultiScale(grey_image, 1.1, 5, minSize=(40, 40)), (-1, 4))
        for x, y, width, height in face_boxes.astype(int):
            recogniser.predict(cv2.equalizeHist(cv2.resize(grey_image[y : y + height, x : x + width], (92, 112))))
        frame_count += 1
    return frame_count / (time.perf_counter() - start_time)
