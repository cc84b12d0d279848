/** Watches from inside a network namespace, and prints how the watch and then a fresh call fail. */
import { connect } from '../../agent/kube/client.ts';
import { isUnreachable } from '../../agent/kube/errors.ts';
import { watch } from '../../agent/kube/watch.ts';

const done = new AbortController();
const client = await connect(process.argv[2], done.signal);
const ignore = () => {};
const report = (what: string) => (error: Error) =>
  console.log(`${what} ${isUnreachable(error) ? 'unreachable' : 'failed'}: ${error.message}`);

const handlers = {
  listed: () => console.log('listed'),
  changed: () => console.log('changed'),
  deleted: ignore,
};
const collection = { apiVersion: 'v1', kind: 'Secret' };
await watch(client, collection, handlers, done.signal, { keepAliveMs: 1000 }).catch(report('watch'));
await client.list(collection).catch(report('list'));
done.abort();
