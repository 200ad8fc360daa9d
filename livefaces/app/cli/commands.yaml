# The definition of every command, from which parser.py builds the argparse parser.
#
#   arguments        maps an argument's names to the keywords of `add_argument`; parser.py defines the values of `type`
#   handler          the function that runs the command, as module:function within this package
#   subcommands      nested commands; the selected name is stored in the attribute that `subcommand_dest` names
#
# An option with the same name as a setting overrides that setting.

shared_arguments:
  - &common_options
    --gallery: {metavar: DIR, help: "the folder of enrolled people (default: gallery)"}
    --config: {metavar: FILE, help: "the settings file (default: ./config.yaml, if it exists)"}
  - &yes_option
    --yes -y: {action: store_true, help: do not ask for confirmation}
  - &validation_options
    <<: *yes_option
    --skip-doubtful: {action: store_true, help: "skip the sources that fail validation and save the rest, without asking"}
  - &face_selection_options
    --at: {metavar: TIME, type: timestamp, help: "use the person visible at this time in a video, such as 1:05"}
    --face: {metavar: N, type: int, help: "if there are several faces, use the Nth from the left"}
  - &overwrite_option
    --overwrite: {action: store_true, help: replace existing output files}
  - &window_option
    --no-window: {action: store_true, help: run without opening a window}
  - &transform_options
    --rotate: {metavar: DEGREES, help: "rotate the video clockwise by 90, 180 or 270 degrees"}
    --stretch: {metavar: FACTOR, help: multiply the video's width by FACTOR; use 2 for half-width video}
  - &resolution_option
    --size: {metavar: WxH, help: "the resolution to request from a camera (default: 1280x720)"}
  - &output_options
    <<: [*transform_options, *overwrite_option]
    --output: {metavar: VIDEO, type: path, help: write the video with boxes and names drawn on it}
    --results: {metavar: FILE.jsonl, type: path, help: write one JSON line per frame; use - for standard output}
    --visits: {metavar: FILE.csv, type: path, help: "write one CSV row per visit, with the name, start and end"}
    --blur: {choices: [none, unknown, all], help: which faces to blur in the video}
  - &live_arguments
    <<: [*resolution_option, *output_options]
    sources:
      metavar: SOURCE
      nargs: "*"
      help: a camera name from the settings, a camera number (default 0), a device path, an RTSP or HTTP URL,
        or a video file
    --duration: {metavar: SECONDS, type: duration, help: stop after this many seconds}

help: |-
  Face recognition with eigenfaces, on your own CPU.

  examples:
    livefaces demo                  try it on bundled faces, without a camera
    livefaces enroll Ada            enrol a person from the webcam
    livefaces enroll Ben photos/    enrol a person from photos or a video
    livefaces watch                 recognise faces from the webcam
    livefaces identify party.jpg    recognise faces in a photo
    livefaces serve                 start the web interface

subcommand_dest: command
subcommands:
  watch:
    help: recognise faces in live video
    handler: live:run_watch
    epilog: "keys in the window:\n{keys}"
    arguments:
      <<: [*window_option, *live_arguments, *common_options]

  enroll:
    help: enrol a new person, or add samples to an enrolled one
    handler: enroll:run_enroll
    arguments:
      <<:
        - *resolution_option
        - *transform_options
        - *window_option
        - *face_selection_options
        - *validation_options
        - *common_options
      name: {metavar: NAME, help: the person's name; quote it if it contains spaces}
      sources:
        metavar: SOURCE
        nargs: "*"
        help: photos, a folder, a camera number (default 0), a device path, an RTSP or HTTP URL, or a video file

  process:
    help: recognise faces in every frame of video files
    handler: videos:run_process
    arguments:
      <<: [*output_options, *common_options]
      videos: {metavar: VIDEO, nargs: +, help: "video files, or folders of videos"}
      --report: {metavar: DIR, type: path, help: write an HTML report with timelines and portraits to DIR/index.html}

  name:
    help: enrol a stranger from a `process` report
    handler: videos:run_name
    arguments:
      <<: [*yes_option, *common_options]
      report: {metavar: REPORT, help: the folder that `process --report` wrote}
      stranger: {metavar: STRANGER, help: the stranger's number in the report}
      name: {metavar: NAME, help: the name to enrol them under}

  identify:
    help: recognise faces in photos
    handler: identify:run_identify
    arguments:
      <<: [*overwrite_option, *common_options]
      photos: {metavar: PHOTO, nargs: +, help: "photo files, or folders of photos"}
      --json: {action: store_true, help: print one JSON line per photo}
      --output:
        metavar: PATH
        type: path
        help: write a copy with boxes and names to this .jpg or .png file; for several photos, to this folder

  people:
    help: list, import, rename or remove people; correct a visit; undo a change
    handler: people:run_people
    arguments: *common_options
    subcommand_dest: action
    subcommands:
      import:
        help: enrol every person in a folder
        arguments:
          <<: [*validation_options, *common_options]
          directory: {metavar: FOLDER, help: "a folder of Name.jpg files, or with one subfolder per person"}
      rename:
        help: rename a person, or merge two people
        arguments:
          <<: [*yes_option, *common_options]
          old_name: {metavar: OLD, help: the current name}
          new_name: {metavar: NEW, help: "the new name; if it is already enrolled, the two people are merged"}
      remove:
        help: delete a person with their pictures and visits
        arguments:
          <<: [*yes_option, *common_options]
          name: {metavar: NAME, help: the person to delete}
      correct:
        help: set or reject the name of a visit
        arguments:
          <<: [*yes_option, *common_options]
          visit: {metavar: VISIT, help: a visit ID from `livefaces visits`}
          --not: {dest: is_denial, action: store_true, help: the visit was not NAME; save the face as a known stranger}
          --visitor: {action: store_true, help: the Unknown visit was nobody in the gallery; give no NAME}
          name: {metavar: NAME, nargs: "?", help: "the correct name, or Unknown to undo a correction"}
      changes:
        help: list the enrolments, corrections and other changes that can be undone
        arguments: *common_options
      undo:
        help: take back a change, and the names that it gave to later visits
        arguments:
          <<: [*yes_option, *common_options]
          change_id: {metavar: ID, nargs: "?", type: int, help: "an ID from `livefaces people changes` (default: the latest)"}
      strangers:
        help: list, add or remove known strangers
        arguments: *common_options
        subcommand_dest: change
        subcommands:
          add:
            help: add a face that must always be reported as Unknown
            arguments:
              <<: [*face_selection_options, *yes_option, *common_options]
              source: {metavar: SOURCE, help: a photo or a video file}
          remove:
            help: delete a known stranger
            arguments:
              <<: *common_options
              stranger: {metavar: ID, help: an ID from `livefaces people strangers`}

  visits:
    help: list or export the visits that watch and serve recorded
    handler: visits:run_visits
    arguments:
      <<: *common_options
      --person: {metavar: NAME, help: "only visits by this person, or by Unknown"}
      # The default `dest` would override the `camera` setting.
      --camera: {metavar: NAME, dest: camera_filter, help: only visits recorded by this camera}
      --since: {metavar: DATE, type: date, help: "only visits on or after this date, such as 2027-01-31"}
      --until: {metavar: DATE, type: date, help: only visits on or before this date}
      --daily: {action: store_true, help: "print an attendance sheet, with one row per person per day"}
      --grid: {action: store_true, help: "print the attendance sheet as people by days, with hours and totals"}
      --review: {action: store_true, help: list the Unknown visits and motionless faces that need review}
      --csv: {action: store_true, help: print CSV instead of a table}
      --delete: {metavar: ID, help: delete this visit and its picture}
      --expire: {action: store_true, help: "trust the clock, and delete what is past history_days or picture_days"}

  evaluate:
    help: measure accuracy on a folder of labelled photos
    handler: evaluation:run_evaluate
    arguments:
      <<: [*overwrite_option, *common_options]
      directory:
        metavar: FOLDER
        nargs: "?"
        type: path
        help: "a folder with one subfolder per person (default: the gallery)"
      --orl: {action: store_true, help: evaluate on the bundled ORL data set}
      --split:
        choices: [first, random]
        default: first
        help: "train on each person's first pictures, or on random ones (default: first)"
      --train: {metavar: K, type: int, help: "training pictures per person (default: half, at most 5)"}
      --repeats: {metavar: N, type: int, default: 1, help: "run N seeded trials and combine the results (default: 1)"}
      --seed: {help: the random seed for the splits and the neural network}
      --strangers: {metavar: N, type: int, help: "number of people held out as strangers (default: a quarter)"}
      --no-detect: {dest: detect, action: store_false, help: "use whole pictures, without face detection or alignment"}
      --no-reference: {dest: use_reference, action: store_false, help: train without the bundled background model}
      --compare: {action: store_true, help: "compare feature types, classifiers and normalisations"}
      --json: {action: store_true, help: print the metrics as JSON}
      --report: {metavar: DIR, type: path, help: write an HTML report with plots to DIR/index.html}

  explain:
    help: plot the eigenfaces and how a face was classified
    handler: evaluation:run_explain
    arguments:
      <<: [*overwrite_option, *common_options]
      photo: {metavar: PHOTO, nargs: "?", help: "the photo to explain; without one, only the model is plotted"}
      --output: {metavar: FILE.png, type: path, help: "the figure to write (default: livefaces-explain.png)"}

  serve:
    help: start the web interface for live video and enrolment
    handler: live:run_serve
    arguments:
      <<: [*live_arguments, *common_options]
      --host: {help: "the address to listen on (default: 127.0.0.1)"}
      --new-token: {action: store_true, help: generate a new access token; the old link stops working}
      --port: {help: "the port to listen on (default: 8750); 0 selects a free port"}

  demo:
    help: enrol and recognise bundled faces, without a camera
    handler: demo:run_demo
    epilog: |-
      The demo ignores your settings and enrols its people in a separate gallery:
      livefaces-demo, or the folder given with --gallery.
    arguments:
      <<: [*overwrite_option, *window_option, *common_options]
      --output: {metavar: VIDEO, type: path, help: write the demo video to this file instead of opening a window}

  doctor:
    help: check the cameras, display, OpenCV, fonts and gallery
    handler: doctor:run_doctor
    arguments:
      <<: [*resolution_option, *common_options]
