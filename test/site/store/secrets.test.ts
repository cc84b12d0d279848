import { expect, onTestFinished, test } from 'vitest';
import { systemClock } from '../../../agent/lib/clock.ts';
import { keepLogLine } from '../../../agent/lib/log-tail.ts';
import { sharedJournalOf } from '../../../agent/site/status/journal.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { createStore } from '../../../agent/site/store/store.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { startSite } from '../lone-agent.ts';

// `site=x` is `pxelet apply`, `3=x` a read of the cluster's version 3, and `take=site` is `pxelet resolve`.
test.each([
  ['the cluster is the only source', '1=a 2=b', 'b', false],
  ['an unchanged copy undoes no local edit', '1=a site=b 1=a', 'b', false],
  ['a copy with only new labels undoes no local edit', '1=a site=b 2=a', 'b', false],
  ['a restored snapshot undoes no local edit', '1=a 2=b site=c 1=a 3=a', 'c', false],
  ['a snapshot undoes no edit in the cluster', '1=a 2=b 1=a', 'b', false],
  ['a restored snapshot does not count as a local edit', '1=a 2=b 1=a 3=c', 'c', false],
  ['going back to an old value is an edit', '1=a 2=b 3=a', 'a', false],
  ['an edit on both sides is a conflict', '1=a site=b 2=c', 'b', true],
  ['a Secret that both sides created is a conflict', 'site=b 1=a', 'b', true],
  ['a Secret that both sides created with the same value is no conflict', 'site=a 1=a 2=b', 'b', false],
  ['a local edit that was reverted causes no conflict', '1=a site=b site=a 2=c', 'c', false],
  ['a snapshot ends no conflict', '1=a site=b 2=c 1=a take=cluster', 'c', false],
  ['a revert on one side ends no conflict', '1=a site=b 2=c site=a 3=d', 'a', true],
  ["the cluster's side is its newest value", 'site=b 1=a 2=c take=cluster', 'c', false],
  ['after the cluster side is taken, its next edit applies', 'site=b 1=a take=cluster 2=c', 'c', false],
  ["the site's value holds once it is taken", '1=a site=b 2=c take=site 2=c', 'b', false],
  [
    'after the site side is taken, the next edit in the cluster is a conflict again',
    '1=a site=b 2=c take=site 3=d',
    'b',
    true,
  ],
])('%s', (_, history, value, inConflict) => {
  const db = openDatabase(tempDir('store'));
  onTestFinished(() => void db.close());
  const { secrets } = createStore(db, systemClock);
  for (const [version, key] of history.split(' ').map((step) => step.split('='))) {
    if (version === 'take') {
      secrets.resolve('s', key as 'site' | 'cluster');
      continue;
    }
    const before = secrets.get('s')?.key;
    const changed =
      version === 'site'
        ? secrets.saveLocal('s', { key })
        : secrets.saveFromCluster('s', { version, data: { key } });
    expect(changed).toBe(secrets.get('s')?.key !== before);
  }
  expect(secrets.get('s')).toEqual({ key: value });
  expect(secrets.inConflict('s')).toBe(inConflict);
});

test("the log leaves the site without a Secret's values from before a rotation or a deletion", async () => {
  const site = await startSite();
  const { secrets } = site.site().store;
  for (const value of ['on-site-1', 'on-site-2']) secrets.saveLocal('a', { value });
  for (const version of '12') {
    secrets.saveFromCluster('b', { version, data: { value: `cluster-${version}` } });
    secrets.saveFromHub('c', { version, data: { value: `from-hub-${version}` } });
  }
  secrets.delete('a');
  await site.restart();
  keepLogLine('on-site-1 on-site-2 cluster-1 from-hub-1 public\n');
  expect(await sharedJournalOf(site.site(), 'agent', 1)).toContain(`${'[secret] '.repeat(4)}public`);
});
