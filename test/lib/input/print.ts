import { readDocuments } from '../../../agent/lib/input/files.ts';

console.log(JSON.stringify(await readDocuments(process.argv[2])));
