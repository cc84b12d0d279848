/** A site whose PXE names no machine, no server and no token, and blank boxes that tell their serials. */
import { join } from 'node:path';
import { parse } from 'yaml';
import { eventually } from '../lab/eventually.ts';
import { smallImage } from '../lab/small-image.ts';
import { fetchUnchecked } from '../lab/tls.ts';
import { offer } from './firmware.ts';
import { boxOf, disk, imagePxe, ROOT, startImageSite } from './installer/box.ts';
import { macOf } from './lone-agent.ts';

export const NETWORKD = '/usr/lib/systemd/systemd-networkd';
export const K3S = { binary: { path: 'live' } };
export const NETWORK = {
  subnet: '{{ vars.net }}.0/24',
  router: '{{ vars.net }}.1',
  dns: ['{{ vars.net }}.2'],
};
export const RULE = { max: 4, servers: 3, name: 'box-{{ n }}', address: '{{ vars.net }}.1{{ n }}' };

/** `has` is what the image has beside systemd. */
export async function templateSite(config = {}, has = [NETWORKD]) {
  const site = await startImageSite(config);
  const files = Object.fromEntries(has.map((path) => [path.slice(1), 'x']));
  await smallImage(join(site.assetDir, 'disk.img'), { files });
  site.setNetwork({ dhcp: 'proxy', unknown: 'inspect' });

  function plugIn(n: number, serial = `PC${n}`, sda = disk()) {
    offer(site, macOf(n));
    const withSerial: typeof fetchUnchecked = (url, init) =>
      fetchUnchecked(url, { ...init, body: String(init?.body).replace(/^serial=.*/m, `serial=${serial}`) });
    const box = boxOf({ port: site.port, fetch: withSerial }, { sda }, macOf(n));
    /** Gives k3s's config.yaml. */
    async function join() {
      await site.site().planner.settled();
      return parse((await box.install([...ROOT, ...has]))['/etc/rancher/k3s/config.yaml']);
    }
    return { ...box, join };
  }

  return Object.assign(site, {
    plugIn,
    entries: () => site.ask().pxes()[0].spec.machines ?? [],
    /** Gives the condition Ready, once the image has been examined. Without `machines`, the PXE keeps its own. */
    async give(spec: object, image = {}, name = 'workers') {
      const pxe = imagePxe({ machines: undefined, k3s: K3S, vars: { net: '198.51.100' }, ...spec }, image);
      await site.apply({ ...pxe, metadata: { name } });
      await eventually(() => !/Planning|AssetsPending/.test(site.ready(name).reason));
      return site.ready(name);
    },
  });
}
