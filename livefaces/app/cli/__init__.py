"""The command-line entry point: runs a command's handler and converts exceptions to messages and exit codes."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

lazy import cv2

from livefaces.app.cli import signals
from livefaces.app.cli.parser import build_parser, parse_arguments
from livefaces.app.cli.terminal import TerminalLogHandler, discard_stdout, print_message
from livefaces.config import Config, load_config
from livefaces.errors import LivefacesError, NeedsConfirmation, UsageError, format_error
lazy from livefaces.app.cli.doctor import check_libraries


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` and return its exit code: 0 for success, 1 for failure, 2 for a usage error."""
    try:
        _prepare_process()
        parser = build_parser()
        args = parse_arguments(parser, argv)
        if args.command is None:
            parser.print_help(sys.stderr)
            return 2
        config = resolve_config(args)
        if args.command != "doctor":
            if library_error := check_libraries():
                raise LivefacesError(library_error)
            cv2.setNumThreads(1)
        command_handler = resolve_name(f"livefaces.app.cli.{args.handler}")
        exit_code = command_handler(args, config)
        sys.stdout.flush()
        return exit_code
    except BrokenPipeError:  # not a failure: a reader such as `head` closed standard output early
        discard_stdout()
        return 0
    except KeyboardInterrupt:
        print_message("livefaces: interrupted")
        return 1
    except NeedsConfirmation as error:
        print_message(f"livefaces: {error}. Nothing was changed; add --yes to go ahead")
        return 1
    except (LivefacesError, OSError, MemoryError) as error:
        print_message(f"livefaces: {format_error(error)}")
        return 2 if isinstance(error, UsageError) else 1
    finally:
        signals.begin_shutdown()


def resolve_config(args: argparse.Namespace) -> Config:
    """Return the effective settings: flags in `args` override the config file, which overrides the defaults."""
    default_config_path = "config.yaml" if Path("config.yaml").exists() else None
    config_path = getattr(args, "config", default_config_path)
    config = load_config(config_path) if config_path is not None else Config()
    flag_values = {field.name: getattr(args, field.name, None) for field in fields(Config)}
    overrides: dict[str, Any] = {
        setting_name: flag_value for setting_name, flag_value in flag_values.items() if flag_value is not None
    }
    if isinstance(config.camera, dict):
        # Per-camera settings take precedence over global ones, so remove those that a flag overrides.
        overrides["camera"] = {
            camera_name: {
                setting_name: camera_settings[setting_name] for setting_name in camera_settings.keys() - overrides
            }
            for camera_name, camera_settings in config.camera.items()
        }
    return replace(config, **overrides)


def _prepare_process() -> None:
    """Configure process-wide state: library threads, signal handlers, warnings, logging and standard output."""
    # livefaces parallelises by frame and by file; library thread pools would oversubscribe the CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    signals.install_handlers()
    warnings.filterwarnings("ignore", module="PIL")  # Pillow warns about malformed metadata, which is harmless
    logging.getLogger("livefaces").handlers = [TerminalLogHandler()]
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
