import { open } from 'node:fs/promises';
import { basename } from 'node:path';
import type { Command } from 'commander';
import type { Asset } from '../api/asset.ts';
import { clientOf, resultOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print, size } from './shared/output.ts';
import { followDownloads } from './shared/progress.ts';

export function assetsCommand(parent: Command): void {
  const assets = parent
    .command('assets')
    .description('import assets from local files, or wait for their downloads')
    .addHelpText('after', examples('pxelet assets import /media/usb/live.iso', 'pxelet assets wait'));

  assets
    .command('import')
    .description('copy files into the store, so that URLs with the same SHA-256 need no download')
    .argument('<files...>')
    .addHelpText('after', examples('pxelet assets import /media/usb/live.iso'))
    .action(async (files: string[], _options: object, command: Command) => {
      const client = await clientOf(command);
      for (const path of files) {
        // The command reads the file, because the agent's sandbox may not reach it.
        const file = await open(path);
        const stats = await file.stat();
        if (!stats.isFile())
          throw new Error(`${path} is not a file: put a folder in assetDirs, and name it by path`);
        const query = new URLSearchParams({ name: basename(path) }).toString();
        // If the agent hung up when its disk is full, a failed write could hide its answer.
        const headers = { 'content-length': stats.size, connection: 'keep-alive' };
        const response = await client.open(`/assets?${query}`, file.createReadStream(), headers);
        const { socket } = response;
        const asset = await resultOf<Asset>(response).finally(() => socket.destroy());
        print(`${asset.sha256}  ${asset.name} (${size(asset.size)})`);
      }
    });

  assets
    .command('wait')
    .description('wait for the downloads, and show their progress')
    .addHelpText('after', examples('pxelet assets wait'))
    .action(async (_options: object, command: Command) => followDownloads(await clientOf(command)));
}
