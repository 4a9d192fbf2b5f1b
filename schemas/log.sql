PRAGMA auto_vacuum = INCREMENTAL;

PRAGMA application_id = 1163281996;

PRAGMA user_version = 1;

CREATE TABLE events (
    seq INTEGER NOT NULL,
    ts TEXT NOT NULL,
    worker TEXT,
    type TEXT NOT NULL,
    payload TEXT NOT NULL,
    hash TEXT NOT NULL,
    PRIMARY KEY (seq)
);

CREATE INDEX events_by_type ON events (type, seq);

CREATE TABLE blobs (
    hash TEXT NOT NULL,
    size INTEGER NOT NULL,
    chunks BLOB,
    PRIMARY KEY (hash)
);

CREATE TABLE chunks (
    hash TEXT NOT NULL,
    size INTEGER NOT NULL,
    zstd_crc32 INTEGER,
    pack INTEGER,
    start INTEGER,
    length INTEGER NOT NULL,
    data BLOB,
    PRIMARY KEY (hash)
);

CREATE TABLE packs (
    id INTEGER NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (id)
);

CREATE TRIGGER events_refuse_update BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;

CREATE TRIGGER events_refuse_delete BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;

CREATE INDEX events_lease_released ON events (json_extract(payload, '$.holder_seq')) WHERE type = 'lease_released';

CREATE VIEW run_info AS
SELECT seq, type,
    payload ->> '$.setup.task.name' AS task,
    payload ->> '$.setup.fingerprint' AS fingerprint,
    payload ->> '$.setup.version' AS version,
    payload ->> '$.setup.sandbox.mode' AS sandbox,
    payload ->> '$.setup.sandbox.network' AS network,
    payload ->> '$.setup.options' AS options,
    payload ->> '$.parent' AS parent,
    payload ->> '$.setup.task.metric' AS metric,
    payload ->> '$.setup.task.direction' AS direction
FROM events WHERE type IN ('run_started', 'run_resumed', 'run_forked') ORDER BY seq;

CREATE VIEW withdrawals AS
SELECT w.seq, s.value AS stage, w.payload ->> '$.reason' AS reason
FROM events AS w, json_each(w.payload, '$.stages') AS s
WHERE w.type = 'stages_withdrawn';

CREATE VIEW stages AS
SELECT g.seq,
    g.payload ->> '$.stage' AS stage,
    g.worker,
    g.payload ->> '$.branch' AS branch,
    g.payload ->> '$.parent' AS parent,
    coalesce(g.payload ->> '$.score', e.payload ->> '$.evidence.score') AS score,
    e.payload ->> '$.tree' AS tree,
    e.payload ->> '$.summary' AS summary,
    e.seq AS evaluation_seq,
    g.payload ->> '$.since_seq' AS since_seq,
    EXISTS (SELECT 1 FROM run_info AS r WHERE r.network AND r.seq < g.seq) AS network,
    g.payload ->> '$.stage' IN (SELECT stage FROM withdrawals) AS withdrawn,
    coalesce(g.payload ->> '$.std_error', e.payload ->> '$.evidence.std_error') AS std_error,
    -- Cost and time count from the worker's previous stage, or else from its first branch.
    (SELECT iif(count(*) = count(m.payload ->> '$.spend.cost'), round(total(m.payload ->> '$.spend.cost'), 9), NULL)
        FROM events AS m
        WHERE m.type IN ('model_replied', 'model_failed') AND m.worker = g.worker
        AND m.payload ->> '$.spend' IS NOT NULL AND m.seq < g.seq AND m.seq > coalesce((
            SELECT p.seq FROM events AS p WHERE p.type = 'gate_decided' AND p.worker = g.worker
            AND p.seq < g.seq AND p.payload ->> '$.accepted' ORDER BY p.seq DESC LIMIT 1), 0)) AS cost,
    ((g.payload ->> '$.clock_ms') - coalesce((
        SELECT p.payload ->> '$.clock_ms' FROM events AS p WHERE p.type = 'gate_decided' AND p.worker = g.worker
        AND p.seq < g.seq AND p.payload ->> '$.accepted' ORDER BY p.seq DESC LIMIT 1
    ), (
        SELECT b.payload ->> '$.clock_ms' FROM events AS b WHERE b.type = 'branch_opened' AND b.worker = g.worker
        ORDER BY b.seq LIMIT 1
    ))) / 1000.0 AS seconds,
    (SELECT iif(payload ->> '$.setup.task.direction' = 'maximize', 1, -1) FROM events WHERE seq = 1)
    * (coalesce(g.payload ->> '$.score', e.payload ->> '$.evidence.score') - (
        SELECT coalesce(p.payload ->> '$.score', pe.payload ->> '$.evidence.score')
        FROM events AS p JOIN events AS pe ON pe.seq = p.payload ->> '$.evaluation_seq'
        WHERE p.type = 'gate_decided' AND p.seq < g.seq AND p.payload ->> '$.stage' = g.payload ->> '$.parent'
        ORDER BY p.seq DESC LIMIT 1)) AS gain
FROM events AS g JOIN events AS e ON e.seq = g.payload ->> '$.evaluation_seq'
WHERE g.type = 'gate_decided' AND g.payload ->> '$.accepted';

CREATE VIEW evaluations AS
SELECT seq, worker,
    payload ->> '$.evidence.valid' AS valid,
    payload ->> '$.evidence.score' AS score,
    payload ->> '$.evidence.std_error' AS std_error,
    payload ->> '$.evidence.holdout' AS holdout,
    payload ->> '$.evidence.message' AS message,
    payload ->> '$.artifact' AS artifact,
    payload ->> '$.command' AS command,
    payload ->> '$.summary' AS summary,
    payload ->> '$.tree' AS tree,
    payload ->> '$.evidence.fault' AS fault
FROM events WHERE type = 'evaluated';

CREATE VIEW measurements AS
SELECT seq, worker,
    payload ->> '$.purpose' AS purpose,
    payload ->> '$.stage' AS stage,
    payload ->> '$.seed' AS seed,
    payload ->> '$.score' AS score,
    payload ->> '$.holdout' AS holdout,
    payload ->> '$.problem' AS problem,
    (payload ->> '$.usage.elapsed_ms') / 1000.0 AS seconds
FROM events WHERE type = 'measured';

CREATE VIEW cautions AS
SELECT seq,
    payload ->> '$.kind' AS kind,
    payload ->> '$.message' AS message,
    payload ->> '$.stage' AS stage
FROM events WHERE type = 'caution_raised';

CREATE VIEW gate_decisions AS
SELECT seq, worker,
    payload ->> '$.accepted' AS accepted,
    payload ->> '$.reason' AS reason,
    payload ->> '$.stage' AS stage,
    payload ->> '$.evaluation_seq' AS evaluation_seq,
    payload ->> '$.branch' AS branch,
    payload ->> '$.within_noise' AS within_noise,
    payload ->> '$.trace' AS trace
FROM events WHERE type = 'gate_decided';

CREATE VIEW anchors AS
SELECT seq, worker,
    payload ->> '$.anchor.seq' AS anchor_seq,
    payload ->> '$.action' AS action,
    payload ->> '$.chosen_by' AS chosen_by,
    payload ->> '$.bottleneck' AS bottleneck,
    payload ->> '$.plan' AS plan,
    payload ->> '$.branch' AS branch,
    payload ->> '$.trigger' AS cause,
    payload ->> '$.anchor.stage' AS stage,
    payload ->> '$.anchor.tree' AS tree
FROM events WHERE type = 'branch_opened' AND payload ->> '$.trigger' NOT IN ('start', 'handover');

CREATE VIEW interventions AS
SELECT seq, 'steer' AS kind, payload ->> '$.text' AS detail FROM events WHERE type = 'steered'
UNION ALL
SELECT seq, 'rewind', worker || ' to ' || (payload ->> '$.ref') FROM events WHERE type = 'rewind_requested'
UNION ALL
SELECT seq, 'reject', 'stage ' || (payload ->> '$.stage') || ': ' || (payload ->> '$.reason') FROM events
WHERE type = 'withdrawal_requested'
UNION ALL
SELECT seq, 'stop', '' FROM events WHERE type = 'stop_requested'
UNION ALL
SELECT seq, 'pause', payload ->> '$.detail' FROM events
WHERE type = 'pause_requested' AND payload ->> '$.reason' IN ('user', 'interrupt')
UNION ALL
SELECT seq, 'options', (SELECT group_concat(value, ', ') FROM json_each(payload, '$.changed')) FROM events
WHERE type = 'run_resumed' AND json_array_length(payload, '$.changed') > 0
UNION ALL
SELECT seq, 'edit', (SELECT group_concat(value ->> '$.path', ', ') FROM json_each(payload, '$.changes'))
FROM events
WHERE type = 'snapshot_taken' AND payload ->> '$.cause' = 'user' AND json_array_length(payload, '$.changes') > 0
ORDER BY seq;

CREATE VIEW commands AS
SELECT f.seq, f.worker,
    r.payload ->> '$.command' AS command,
    f.payload ->> '$.exit_code' AS exit_code,
    f.payload ->> '$.outcome' AS outcome,
    f.payload ->> '$.output' AS output,
    (f.payload ->> '$.usage.elapsed_ms') / 1000.0 AS seconds,
    (f.payload ->> '$.usage.cpu_ms') / 1000.0 AS cpu_seconds,
    f.payload ->> '$.usage.peak_memory_bytes' AS peak_memory,
    f.payload ->> '$.usage.gpu_memory_bytes' AS gpu_memory,
    f.payload ->> '$.usage.gpu_percent' AS gpu_percent,
    r.seq AS requested_seq
FROM events AS f JOIN events AS r ON r.seq = f.payload ->> '$.command_seq'
WHERE f.type = 'command_finished';

CREATE VIEW file_changes AS
SELECT e.seq, e.worker,
    c.value ->> '$.path' AS path,
    c.value ->> '$.change' AS change,
    c.value ->> '$.size' AS size,
    c.value ->> '$.blob' AS blob,
    e.payload ->> '$.cause' AS cause
FROM events AS e, json_each(e.payload, '$.changes') AS c
WHERE e.type = 'snapshot_taken';

CREATE VIEW leases AS
SELECT g.seq, g.worker,
    g.payload ->> '$.node' AS node,
    g.payload ->> '$.cpus' AS cpus,
    g.payload ->> '$.gpus' AS gpus,
    (SELECT r.seq FROM events AS r INDEXED BY events_lease_released WHERE r.type = 'lease_released'
        AND json_extract(r.payload, '$.holder_seq') = g.payload ->> '$.holder_seq') AS released_seq,
    g.payload ->> '$.holder_seq' AS holder_seq
FROM events AS g WHERE g.type = 'lease_granted';

CREATE VIEW model_calls AS
SELECT seq, worker,
    payload ->> '$.role' AS role,
    payload ->> '$.model' AS model,
    payload ->> '$.spend.input_tokens' AS input_tokens,
    payload ->> '$.spend.cached_tokens' AS cached_tokens,
    payload ->> '$.spend.output_tokens' AS output_tokens,
    payload ->> '$.spend.cost' AS cost,
    (payload ->> '$.elapsed_ms') / 1000.0 AS seconds,
    payload ->> '$.spend.estimated' AS estimated,
    payload ->> '$.purpose' AS purpose,
    type = 'model_replied' AS answered
FROM events WHERE type IN ('model_replied', 'model_failed') AND payload ->> '$.spend' IS NOT NULL
ORDER BY seq;
