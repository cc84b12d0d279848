/**
 * For `node --import`: the agent kills itself at each step of a restart, once. $DIE says whether `before` or `after` the
 * step is committed. The file $DEATHS lists the steps so far, and until it exists the agent lives.
 * SIGUSR2 moves the monotonic clock on by a minute.
 */
import { appendFileSync, existsSync, readFileSync } from 'node:fs';
import { performance } from 'node:perf_hooks';
import process from 'node:process';
import Sqlite from 'better-sqlite3';

const { DIE, DEATHS } = process.env;

function stepOf(row = '{}') {
  const { restart } = JSON.parse(row);
  return restart?.step === 'restart' && restart.taken ? 'taken' : (restart?.step ?? 'done');
}

const { prepare } = Sqlite.prototype;
Sqlite.prototype.prepare = function (sql) {
  const statement = prepare.call(this, sql);
  if (!sql.startsWith('INSERT OR REPLACE INTO power')) return statement;
  const stored = prepare.call(this, 'SELECT body FROM power WHERE key = ?').pluck();
  const run = (key, row) => {
    const [last, step] = [stepOf(stored.get(key)), stepOf(row)];
    const result = statement.run(key, row);
    if (step === last || !existsSync(DEATHS) || readFileSync(DEATHS, 'utf8').includes(step)) return result;
    if (DIE === 'after') this.exec('COMMIT');
    appendFileSync(DEATHS, `${step} `);
    process.kill(process.pid, 'SIGKILL');
  };
  return { run };
};

let shiftMs = 0;
const now = performance.now.bind(performance);
performance.now = () => now() + shiftMs;
process.on('SIGUSR2', () => (shiftMs += 60_000));
