# Every setting, at its default. A flag on the command line beats this file.

gallery: gallery        # the folder of enrolled people, relative to this file
camera: 0               # the source when none is given: a camera number, a device path or a stream address
# camera:               # or several by name, each with its own rotate, stretch, size, ignore and certificate if need be
#   door: rtsp://192.168.1.20/stream
#   hall: {source: 0, rotate: 90}
smallest_face: null     # null looks for faces down to 40 pixels. A share of the frame's shorter side, such as 0.1,
                        # passes over smaller faces (in photos, those under half of that) and is quicker
samples: 20             # how many to keep when enrolling from a camera or a video

# The picture of a camera or a video file
rotate: 0               # degrees clockwise, for one that lies on its side or upside down: 0, 90, 180 or 270
stretch: 1              # its width is multiplied by this first; 2 for a recorder's half-width picture
size: null              # such as 1920x1080: a camera is asked for it (else for 1280x720); a larger live picture is shrunk
ignore: null            # areas that are not searched, such as a TV: a list of [x, y, width, height], in fractions of the
                        # upright picture from its top left, not mirrored. [[0.5, 0, 0.5, 1]] is the right half

# Cameras, brokers and webhooks over TLS
certificate: null       # a PEM file of certificates to trust beside the system's, relative to this file; or any,
                        # which checks no camera's or broker's. A webhook's is always checked

# Who stays Unknown
strictness: normal      # strict names fewer faces, known and strange; lenient names more of both
max_distance: null      # a number overrides strictness; LOWER is stricter, and normal is 0.85
face_test: reconstruction        # what rejects all but whole faces: reconstruction or first-component
max_reconstruction_error: 0.205  # LOWER is stricter

# The method. `livefaces evaluate --compare` shows what each choice does for your people.
features: gradients     # what the eigenfaces are made of: gradients, plain pixels, or deep, which is a neural
                        # network's description of the face and needs deep_model: see docs/methods.md
deep_model: null        # the file of that network's weights, relative to this file; only `features: deep` reads it
normalization: equalize # equalize, standardize or none
energy: 0.99            # keep the fewest eigenfaces that hold this share of the gallery's variation
components: null        # or keep this many
solver: small-matrix    # small-matrix, or svd, which gives the same more slowly
classifier: nearest-mean  # nearest-mean, nearest-neighbour, k-nearest, network or hybrid
neighbours: 3           # the k of k-nearest and hybrid
hidden_units: 100       # of network and hybrid
seed: 0                 # for the network, and for evaluate's random choices

# Output
blur: none              # faces to hide in the picture: none, unknown or all
visit_gap: 5            # seconds out of view before a visit ends
history_days: null      # how long watch and serve keep visits; 0 keeps none, and 36500 keeps all. null is as last set
                        # for the gallery, and keeps all if no period was ever set
picture_days: null      # how long they keep each visit's best picture, a stranger's too. null takes no new ones and
                        # leaves those kept to their dates; a number also deletes older ones, so 0 deletes all
mqtt: null              # Home Assistant's broker, such as mqtt://user:password@homeassistant.local
webhook: null           # an address that watch and serve post arrivals and departures to
host: 127.0.0.1         # where serve listens; this one is reachable from this machine only
port: 8750              # 0 takes any free port
