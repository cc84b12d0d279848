import { expect, test } from 'vitest';
import { fetchSize, fetchWhole, imageFilesOf, placeOf } from '../../../agent/cli/probe/walk.ts';
import { loadScript, offer } from '../../site/firmware.ts';
import { macOf, pxe, startSite } from '../../site/lone-agent.ts';

test("a probe's requests leave a stall, and the timeline, as they are", async () => {
  const site = await startSite();
  await site.apply(pxe());
  await loadScript(site, macOf(1));

  async function probe() {
    const script = await fetchWhole(placeOf(offer(site, macOf(1), { probe: true }), ''));
    const places = imageFilesOf(script.toString()).map((url) => placeOf(url, ''));
    expect(await Promise.all(places.map(fetchSize))).toEqual(['kernel'.length, 'initrd'.length]);
  }

  await probe();
  site.pass(120_000);
  const [status, steps] = [site.status(), site.ask().steps()];
  expect(status.stall).toContain('never asked for the kernel');

  await probe();
  site.pass(120_000);
  expect([site.status(), site.ask().steps()]).toEqual([status, steps]);
});
