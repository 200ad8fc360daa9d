"""Enrolment: photos, videos and cameras yield sample sets, which the enroller validates and saves to the gallery."""
