"""Measure how well strangers are clustered with an empty gallery, and how the cost grows with the appearance count.

python -m benchmarks.clustering DATA [videos] [photos] [cost]
"""

import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from livefaces import Batch, Pipeline
from livefaces.errors import SourceError
from livefaces.media.images import read_grey_photo, walk_files
from livefaces.recognition.clustering import cluster_embeddings
from livefaces.recognition.recogniser import find_primary_face

PHOTO_SETS = ("essex94", "fei", "jaffe", "georgia-tech", "lfw")
PHOTOS_PER_PERSON = 4


def print_cluster_quality(title, person_labels, cluster_ids, embeddings):
    """Print clustering quality: clusters that mix people, clusters per person, and the worst-case similarities."""
    people_by_cluster = defaultdict(set)
    clusters_by_person = defaultdict(set)
    for person, cluster_id in zip(person_labels, cluster_ids, strict=True):
        people_by_cluster[cluster_id].add(person)
        clusters_by_person[person].add(cluster_id)
    similarities = np.array(embeddings) @ np.array(embeddings).T
    is_genuine = np.equal.outer(person_labels, person_labels)
    print(
        f"{title}: {len(person_labels)} appearances of {len(clusters_by_person)} people,"
        f" {sum(len(people) > 1 for people in people_by_cluster.values())} mixed clusters,"
        f" {np.mean([len(clusters) for clusters in clusters_by_person.values()]):.2f} clusters per person;"
        f" impostor similarity at most {similarities[~is_genuine].max():.2f},"
        f" genuine at least {similarities[is_genuine].min():.2f}"
    )


def measure_video_clustering(data_directory, pipeline: Pipeline):
    labelled_appearances = []
    for video in Batch([data_directory / "video/talkers", data_directory / "video/signers"]).run(pipeline):
        person = Path(video.source).parent.name
        appearances = zip(video.visits, video.embeddings, strict=True)
        appearances_longest_first = sorted(appearances, key=lambda appearance: appearance[0].start - appearance[0].end)
        for duration_rank, (visit, embedding) in enumerate(appearances_longest_first):
            # The longest visit is the video's subject. Any visit that overlaps it in time is a bystander's.
            subject_visit = appearances_longest_first[0][0]
            is_bystander = duration_rank > 0 and visit.start <= subject_visit.end and subject_visit.start <= visit.end
            labelled_appearances.append(
                (f"{person}'s bystander" if is_bystander else person, visit.stranger, embedding)
            )
    person_labels, cluster_ids, embeddings = zip(*labelled_appearances, strict=True)
    print_cluster_quality("talkers and signers", person_labels, cluster_ids, embeddings)


def measure_photo_clustering(data_directory, pipeline: Pipeline):
    """Cluster the photo sets, which have many more people than the videos, treating each photo as an appearance."""
    recogniser = pipeline.recogniser
    photos_by_dataset = defaultdict(list)
    for dataset_name in PHOTO_SETS:
        for person_directory in sorted(data_directory.glob(f"faces/{dataset_name}/*/")):
            photo_paths = sorted(person_directory.iterdir())[:PHOTOS_PER_PERSON]
            photos_by_dataset[dataset_name] += [(person_directory.name, photo_path) for photo_path in photo_paths]
    photos_by_dataset["strangers"] = [
        (photo_path.name, photo_path) for photo_path in walk_files(data_directory / "strangers")
    ]
    for dataset_name, labelled_photos in photos_by_dataset.items():
        person_labels = []
        embeddings = []
        for person, photo_path in labelled_photos:
            with suppress(SourceError):
                crop = find_primary_face(recogniser.detector, read_grey_photo(photo_path))[1]
                embeddings.append(recogniser.score_crop(crop).tracking_embedding)
                person_labels.append(person)
        print_cluster_quality(dataset_name, person_labels, cluster_embeddings(embeddings), embeddings)


def generate_embeddings(rng, count, person_count, dimension):
    """Return `count` random unit vectors that form `person_count` well-separated clusters."""
    vectors = rng.standard_normal((person_count, dimension), np.float32)[np.arange(count) % person_count]
    vectors += 0.4 * rng.standard_normal((count, dimension), np.float32)
    return list(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def measure_clustering_cost(_data_directory, pipeline: Pipeline):
    """Print the CPU time and peak memory of clustering synthetic embeddings of the real dimension."""
    embedding_dimension = len(pipeline.recogniser.score_crop(np.eye(112, 92, dtype=np.uint8)).tracking_embedding)
    rng = np.random.default_rng(0)
    print("appearances   people  CPU seconds  MB beyond the embeddings")
    for appearance_count in 1250, 2500, 5000, 10_000:
        for person_count in 10, appearance_count // 5, appearance_count:
            embeddings = generate_embeddings(rng, appearance_count, person_count, embedding_dimension)
            start_time = time.process_time()
            assert max(cluster_embeddings(embeddings)) == person_count
            cpu_seconds = time.process_time() - start_time
            tracemalloc.start()
            cluster_embeddings(embeddings)
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            print(f"{appearance_count:11} {person_count:8} {cpu_seconds:12.2f} {peak_bytes / 1e6:25.0f}")


def main(data_directory, *selected_parts):
    benchmarks_by_name = {
        "videos": measure_video_clustering,
        "photos": measure_photo_clustering,
        "cost": measure_clustering_cost,
    }
    with tempfile.TemporaryDirectory() as empty_gallery, threadpool_limits(1):
        pipeline = Pipeline.from_gallery(empty_gallery)
        for benchmark_name in selected_parts or benchmarks_by_name:
            benchmarks_by_name[benchmark_name](Path(data_directory), pipeline)


if __name__ == "__main__":
    main(*sys.argv[1:])
