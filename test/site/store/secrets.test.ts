import { expect, onTestFinished, test } from 'vitest';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { secretStore } from '../../../agent/site/store/secrets.ts';
import { tempDir } from '../../lab/cleanup.ts';

// `site=x` is `pxelet apply`, `3=x` a read of the cluster's version 3, and `none` a read that finds nothing.
test.each([
  ['the cluster is the only source', '1=a 2=b', 'b'],
  ['an unchanged copy undoes no local edit', '1=a site=b 1=a', 'b'],
  ['nor does one whose labels have changed', '1=a site=b 2=a', 'b'],
  ['nor one of unknown age', 'site=b 1=a', 'b'],
  ['nor a snapshot', '1=a 2=b site=c 1=a 3=a', 'c'],
  ['a snapshot undoes no edit in the cluster', '1=a 2=b 1=a', 'b'],
  ['an edit in the cluster wins afterwards', 'site=b 1=a 2=c', 'c'],
  ['so does going back to an old value', '1=a 2=b 3=a', 'a'],
  ['and a copy that is created later', 'none site=b 1=a', 'a'],
  ['an empty cluster takes nothing away', '1=a none', 'a'],
])('%s', (_, history, value) => {
  const db = openDatabase(tempDir('store'));
  onTestFinished(() => void db.close());
  const secrets = secretStore(db);
  for (const [version, key] of history.split(' ').map((step) => step.split('='))) {
    const before = secrets.get('s')?.key;
    const changed =
      version === 'site'
        ? secrets.saveLocal('s', { key })
        : secrets.saveFromCluster('s', key ? { version, data: { key } } : undefined);
    expect(changed).toBe(secrets.get('s')?.key !== before);
  }
  expect(secrets.get('s')).toEqual({ key: value });
});
